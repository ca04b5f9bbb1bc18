"""The bundled examples. README.md in this folder has their credits and licences."""
