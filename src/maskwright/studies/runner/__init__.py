"""From a study's file to finished runs."""
