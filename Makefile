PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when first imported, which is minutes quicker than compiling them all.
INSTALL := $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo check test test-oldest test-newest lint benchmark clean

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.py | $(BIN)/python
	$(INSTALL) .
	touch $@

# uv installs the many test packages minutes quicker. torch is left to pip, whose settings may name
# a smaller build of it.
.venv/.developing: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --no-deps 'uv>=0.14,<0.15' torch==2.13.0
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --editable '.[dev,tensorflow,heic,s3,dicom,arrayrecord,video,model]'
	touch $@ .venv/.installed

demo: install
	$(if $(DATA),,$(BIN)/python examples/make_shapes.py demo/shapes)
	$(BIN)/shardwright convert "$${DATA:-demo/shapes}" demo/dataset --resize short:224 --overwrite
	$(BIN)/shardwright validate demo/dataset --report demo/report.html
	$(BIN)/shardwright preview demo/dataset -o demo/preview.png

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# What is left out starts other processes or servers, runs many jobs, or imports the frameworks.
SLOW := cloud_storage dataflow docs exports faults images machine manifests own_pipeline package \
	readers recipes records_as_source replacing runners views boxes_and_masks extending instances \
	understanding archives embedded web s3 training updates audit shaping tiles dicom formats planner processes \
	matrix last_release privacy retries crashes own_picture whole_samples guarantee merging histories \
	right_by_default any_folder annotation_tools validate frames pairs captions buckets \
	wrong_labels model review review_page extract card scheduling \
	mixing streaming trainers guides
QUICK := --numprocesses 2 --dist loadfile $(SLOW:%=--ignore tests/test_%.py)
check: lint
	$(BIN)/pytest $(QUICK)

test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# The quick tests on exactly the lower bounds in setup.py, or on the newest versions that it allows.
# The readers and DICOM are added, since the quick tests hardly use those extras. PYTHON chooses the
# interpreter.
test-oldest: PINS := sed -nE '/"dev"/q; s/.*"([a-z][a-z0-9.-]*)(\[gcp\])?>=([0-9.]+).*/\1==\3/p' setup.py
test-newest: PINS := true
test-oldest test-newest: .venv/.developing
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/$@
	$(PINS) > build/$@/pins.txt
	$(BIN)/uv pip install --quiet --system-certs --python build/$@ --constraint build/$@/pins.txt \
		--editable '.[tensorflow,torch,heic,s3,dicom,arrayrecord,video]' gcp-storage-emulator grain hypothesis \
		opencv-python-headless pandas pycocotools pytest-xdist scikit-learn torchdata
	build/$@/bin/pytest $(QUICK)
	build/$@/bin/pytest --numprocesses 2 --dist loadfile tests/test_readers.py tests/test_training.py \
		tests/test_dicom.py

benchmark: .venv/.developing
	$(BIN)/python benchmarks/run.py "$${PHOTOS:?Give a folder of camera photos: PHOTOS=folder}" $(SUITES)

clean:
	rm -rf .venv build demo dist *.egg-info
