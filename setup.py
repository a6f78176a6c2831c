"""Packaging: every value comes from settings.ini."""

from configparser import ConfigParser

from setuptools import find_packages, setup

parser = ConfigParser(delimiters=["="])
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
library = settings["lib_path"]

setup(
    version=settings["version"],
    license_expression=settings["license"],
    author=settings["author"],
    keywords=settings["keywords"].split(),
    install_requires=settings["requirements"].strip().splitlines(),
    extras_require={name: settings[f"{name}_requirements"].strip().splitlines() for name in ("nvidia", "amd", "dev")},
    packages=find_packages(include=[library, f"{library}.*"]),
    package_data={library: ["py.typed"]},
)
