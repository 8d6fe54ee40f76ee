FILE_NAMES = ("names.txt",)


def wanted(recipe):
    return True


def check(recipe, labelled, vocabulary):
    pass


def files(dataset):
    return {"names.txt": " ".join(dataset.vocabulary).encode()}
