"""Prints a peer's groups or pairs of copies, at its default settings. Arguments: folder, peer."""

import importlib.util
import json
import os
import sys
import types

folder, peer = sys.argv[1:]
if peer == "cleanvision":
    from cleanvision import Imagelab

    lab = Imagelab(folder)
    lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, verbose=False)
    groups = [s for kind in ("near_duplicates", "exact_duplicates") for s in lab.info[kind]["sets"]]
else:
    # Its hashes need no torch, whose import would be counted against them.
    root = importlib.util.find_spec("imagededup").submodule_search_locations[0]
    for name in ("methods", "utils"):
        sys.modules[f"imagededup.{name}"] = bare = types.ModuleType(f"imagededup.{name}")
        bare.__path__ = [f"{root}/{name}"]
    from imagededup.methods import hashing

    found = getattr(hashing, peer)(verbose=False).find_duplicates(image_dir=folder)
    groups = [[name, other] for name, others in found.items() for other in others]
print(json.dumps([[*map(os.path.basename, group)] for group in groups]))
