name: emnist
split: balanced # or byclass, bymerge, digits, letters, mnist
