# Any other model: add model.name_or_path=ID_OR_FOLDER
name: hf
name_or_path: null
