site_name: fedgen
site_description: Federated models that keep working at sites they never saw.
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would load from another host
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Try it: try.md
  - Bring your data: [own-data.md, tasks.md]
  - Train: [training.md, personal.md, running.md]
  - Read the report: [report.md, audit.md]
  - Use the model: [using-a-model.md, serving.md]
  - Go live: [deployment.md, privacy.md]
  - Research: [paper.md, extending.md]
  - Reference: [settings.md, results.md, benchmarks.md]
