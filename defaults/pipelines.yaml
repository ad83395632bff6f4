# The built-in pipelines. `pipelines` in midwatch.yaml has the same form, and replaces these by name.

full:
  - intake/parse
  - intake/validate
  - intake/prioritize
  - build/brainstorm
  - build/specify
  - build/blueprint
  - build/execute
  - quality/code-review
  - quality/unbloat
  - quality/code-refinement
  - quality/update-tests
  - quality/update-docs
  - ship/prepare-pr
  - {name: ship/pr-review, back_to: ship/fix-pr}
  - ship/fix-pr
  - ship/merge

quick:
  - build/execute
  - quality/code-review
  - ship/merge

task:
  - build/execute
  - ship/merge
