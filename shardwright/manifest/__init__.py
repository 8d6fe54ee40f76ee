"""What a source says: columns, rows, boxes, and the names of labels and splits."""
