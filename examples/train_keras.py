"""From a folder to a submission, through five folds, in Keras.

Usage: python train_keras.py FOLDER WORK
FOLDER holds train/CLASS/*.jpg and test/*.jpg. WORK gets the datasets and submission.csv.
"""

import sys
from pathlib import Path

import keras

import shardwright

keras.utils.set_random_seed(0)
folder, work = map(Path, sys.argv[1:])
shardwright.convert(folder / "train", work / "folds", folds=5, stratify=True, resize="short:40")
shardwright.convert(folder / "test", work / "test", split="test", no_label=True, resize="short:40")
dataset, test = shardwright.open(work / "folds"), shardwright.open(work / "test")
common = {"resize": "crop:32", "scale": "imagenet", "pairs": True, "batch": 16}
votes = 0

for k in range(5):
    rest, held_out = dataset.fold(k)
    train = dataset.tf(rest, cache=True, shuffle=True, random_crop=True, flip=True, **common)
    model = keras.Sequential(
        [
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(dataset.labels), activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(train, epochs=5, class_weight=dataset.class_weights(rest), verbose=0)
    print(f"Fold {k}:", model.evaluate(dataset.tf(held_out, **common), verbose=0)[1])
    votes += model.predict(test.tf(**common), verbose=0)

submission = test.to_pandas()[["id"]]
submission["label"] = [dataset.labels[number] for number in votes.argmax(axis=1)]
submission.to_csv(work / "submission.csv", index=False)
