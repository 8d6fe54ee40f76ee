"""From a folder to a submission, through five folds, in PyTorch.

Usage: python train_torch.py FOLDER WORK
FOLDER holds train/CLASS/*.jpg and test/*.jpg. WORK gets the datasets and submission.csv.
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import shardwright

COMMON = {"resize": "crop:32", "scale": "imagenet", "pairs": True, "channels_first": True}
EPOCHS = 6


def trained(dataset, split):
    samples = dataset.torch(split, shuffle=True, random_crop=True, flip=True, **COMMON)
    loader = DataLoader(samples, batch_size=16, num_workers=2, persistent_workers=True)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, len(dataset.labels)),
    )
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, EPOCHS * len(loader))
    for epoch in range(EPOCHS):
        samples.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    return model.requires_grad_(False)


def main(folder, work):
    torch.manual_seed(0)
    shardwright.convert(folder / "train", work / "folds", folds=5, stratify=True, resize="short:40")
    shardwright.convert(
        folder / "test", work / "test", split="test", no_label=True, resize="short:40"
    )
    dataset, test = shardwright.open(work / "folds"), shardwright.open(work / "test")
    votes = 0
    for k in range(5):
        rest, held_out = dataset.fold(k)
        model, checks = trained(dataset, rest), dataset.source(held_out, **COMMON)
        right = sum((model(x).argmax(1) == y).sum().item() for x, y in DataLoader(checks, 64))
        print(f"Fold {k}:", right / len(checks))
        votes += torch.cat([model(x).softmax(1) for x, _ in DataLoader(test.source(**COMMON), 64)])
    submission = test.to_pandas()[["id"]]
    submission["label"] = [dataset.labels[number] for number in votes.argmax(1)]
    submission.to_csv(work / "submission.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
