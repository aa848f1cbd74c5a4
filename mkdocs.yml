site_name: fedgen
site_description: Federated models that keep working at sites they never saw.
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would load from another host
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Try it: try.md
  - Bring your data: [{Files and columns: own-data.md}, {Other tasks: tasks.md}]
  - Train: [training.md, personal.md, running.md]
  - Read the report: [{Answers and the model card: report.md}, audit.md]
  - Use the model: [{Predict and adapt: using-a-model.md}, serving.md]
  - Deploy: [{Server and sites: deployment.md}, privacy.md]
  - Research: [paper.md, extending.md]
  - Reference: [settings.md, results.md, benchmarks.md]
