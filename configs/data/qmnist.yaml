name: qmnist
