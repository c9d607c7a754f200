"""A user's own networks and preprocessing."""

from torch import nn
from torchvision import transforms

preprocess = transforms.Compose([transforms.CenterCrop(6), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)])


def net(channels=1, outputs=2):
    layers = nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d((4, 1)), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, outputs))


def softened():
    return nn.Sequential(net(), nn.Softmax(dim=1))


def headless():
    return nn.Flatten()
