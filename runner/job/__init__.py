"""From YAML files to checked, frozen jobs that remember their lines."""
