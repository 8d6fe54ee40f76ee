"""The values that a source gives: columns, rows, boxes, and the names of labels and splits."""
