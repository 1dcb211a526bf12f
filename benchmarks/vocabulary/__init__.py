"""Training and evaluation of the vocabularies that the `default` preset ships."""
