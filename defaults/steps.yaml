# The built-in steps. A pipeline names them, and may override any field.
# An agent step with no `prompt` uses prompts/<step>.md.

- {name: intake/parse, builtin: parse}
- {name: intake/validate, purpose: assess, model: haiku, session: intake}
- {name: intake/prioritize, builtin: prioritize}

- name: build/brainstorm
  purpose: note
  model: opus
  skill: attune:project-brainstorming
  skip: [small]
- name: build/specify
  purpose: note
  model: opus
  skill: attune:project-specification
  skip: [small]
- name: build/blueprint
  purpose: note
  model: opus
  skill: attune:project-planning
  skip: [small]
- name: build/execute
  purpose: change
  model: opus
  skill: attune:project-execution

- name: quality/code-review
  purpose: review
  model: sonnet
  skill: pensive:unified-review
- name: quality/unbloat
  purpose: polish
  model: sonnet
  skill: conserve:unbloat
  skip: [small]
- name: quality/code-refinement
  purpose: polish
  model: sonnet
  skill: pensive:code-refinement
  skip: [small]
- name: quality/update-tests
  purpose: polish
  model: sonnet
  skill: sanctum:test-updates
  skip: [small]
- name: quality/update-docs
  purpose: polish
  model: sonnet
  skill: sanctum:doc-updates
  skip: [small]

- name: ship/prepare-pr
  purpose: describe
  model: sonnet
  session: quality
  skill: sanctum:pr-prep
- name: ship/pr-review
  purpose: review
  model: sonnet
  skill: sanctum:pr-review
  skip: [small]
- name: ship/fix-pr
  purpose: fix
  model: opus
  session: build
  skill: sanctum:fix-pr
- {name: ship/merge, builtin: ship}
