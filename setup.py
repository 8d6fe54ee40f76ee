from pathlib import Path

from setuptools import find_packages, setup

CORE = find_packages(
    include=["shardwright*"], exclude=["*.pipeline", "*.pipeline.*", "*.transforms"]
)

setup(
    name="shardwright",
    version="0.1.0",
    description="Turns images into sharded TFRecords with Apache Beam, and proves them sound.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    # These two folders install inside the package, where a user's own pipeline.py or
    # transforms.py cannot shadow them.
    packages=[
        *CORE,
        "shardwright.pipeline",
        "shardwright.pipeline.runners",
        "shardwright.transforms",
    ],
    package_dir={
        "shardwright": "shardwright",
        "shardwright.pipeline": "pipeline",
        "shardwright.transforms": "transforms",
    },
    package_data={
        "shardwright": ["py.typed", "recipe/packaged/*.toml"],
        "shardwright.views": ["*.html"],
    },
    entry_points={"console_scripts": ["shardwright = shardwright.pipeline.cli:run"]},
    install_requires=[
        # The shard writer uses WriteToTFRecord's private sink, so each new Beam is tested first.
        "apache-beam[gcp]>=2.78,<2.79",
        "certifi",
        "cloudpickle>=2.1",
        "cykooz.resizer>=4,<5; sys_platform != 'linux' or platform_machine == 'x86_64'",
        "fasteners>=0.19",
        "google-cloud-storage>=3.1,<4",
        "google-crc32c>=1.6",
        "imagecodecs>=2024.9",
        "jinja2>=3.1",
        "msgspec>=0.19",
        "numpy>=2",
        "openpyxl>=3.1",
        "packaging>=22",
        "pillow>=12.1",
        "protobuf>=5",
        "pyarrow>=14",
        "pyyaml>=6",
        "simplejpeg>=1.9,<2",
        "tifffile>=2024.9",
        "tqdm>=4.66",
        "urllib3>=2",
        "xxhash>=3.4",
    ],
    extras_require={
        "tensorflow": ["tensorflow>=2.18"],
        "torch": ["torch>=2.3"],
        "s3": ["boto3>=1.41"],
        "dicom": ["pydicom>=3,<4"],
        "heic": ["pillow-heif>=1"],
        "dev": [
            "build",
            "dask[distributed]",
            "flask",
            "flask-cors",
            "gcp-storage-emulator",
            "grain",
            "hypothesis",
            "import-linter",
            "moto[s3]",
            "mypy>=2.5,<2.6",
            "opencv-python-headless",
            "pandas",
            "psutil",
            "pycocotools",
            "pytest",
            "pytest-xdist",
            "ruff>=0.17,<0.18",
            "scikit-learn",
            "selenium",
            "setuptools>=77",
            "supervision",
            "tensorflow-datasets",
            "tfrecord",
            "torch==2.13.0",
            "torchdata",
            "types-openpyxl",
            "types-protobuf",
            "types-PyYAML",
            "types-requests",
            "types-tqdm",
        ],
    },
)
