"""`runner serve`: pipelines as models, over the INFCOM protocol of AMD MIVisionX."""
