"""The checks that need embeddings: wrong labels, outliers, and other shots of one scene."""
