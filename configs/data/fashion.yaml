name: fashion
augment: {rotate: 0, scale: 0, shift: 0, hooks: 0, drawn: 0} # the photos are aligned, so augmentation lowers accuracy
