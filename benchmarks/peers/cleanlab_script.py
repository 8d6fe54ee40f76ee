"""The usual script for wrong labels: transformers, scikit-learn and cleanlab, at their defaults."""

import csv
import json
import sys

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from transformers import AutoImageProcessor, AutoModel

with open(sys.argv[1]) as file:
    rows = list(csv.DictReader(file))
processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
model, embeddings = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
with torch.inference_mode():
    for start in range(0, len(rows), 32):
        images = [Image.open(row["path"]).convert("RGB") for row in rows[start : start + 32]]
        embeddings.append(model(**processor(images, return_tensors="pt")).pooler_output.numpy())
labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
classifier = LogisticRegression(max_iter=1000)
chances = cross_val_predict(classifier, np.concatenate(embeddings), labels, method="predict_proba")
flagged = np.flatnonzero(find_label_issues(labels, chances, n_jobs=1))
print(json.dumps([rows[at]["id"] for at in flagged]))
