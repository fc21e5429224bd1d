# Lets Home Assistant take this project as a repository of apps.
name: unflap
