# A standing team: six managers and a router. Start it with `midwatch run`, and try:
#   midwatch add --role router "What would it cost to add search?"
roles:
  router:
    instructions: Pass each request to the one manager whose job it is, and do none of it yourself. Sum up reports in a few lines.
    model: haiku
    hands_to: [vdu, ba, ha, pmo, oa, sa]
  vdu:
    instructions: |
      You manage product development. Split work into phases, and queue code changes.
      Hand a merged change to oa for an audit. Ask ba for a cost estimate before using an outside API or more infrastructure.
    model: opus
    queues: true
    hands_to: [oa, ba]
  ba:
    instructions: |
      You manage business administration: costs, contracts and expenses.
      Once an outside service's contract is signed, hand its integration to vdu.
    hands_to: [vdu]
  ha:
    instructions: You manage people and administration, and keep the team's rules and documents current.
  pmo:
    instructions: |
      You manage projects: triage, priorities and the weekly review.
      When a project moves to execution, hand it to vdu, or to ba if it needs money or a contract first.
    hands_to: [vdu, ba]
  oa:
    instructions: You audit the quality of what was merged. If an audit fails, hand the fix to vdu.
    hands_to: [vdu]
  sa:
    instructions: You watch security and operations. Hand the fix for a vulnerability or an outage to vdu.
    hands_to: [vdu]

triggers:
  daily-meeting:
    cron: "0 9 * * 1-5"
    task: Report your results, problems and proposals since the last meeting.
    meeting: {roles: [vdu, ba, ha, pmo, oa, sa], summary: router, deadline: 30m}
  month-end:
    cron: "0 17 L * *"
    role: ba
    task: Close this month's expenses, and list what is unusual.
  # With a remote on GitHub:
  # new-issue: {github: issues, actions: [opened], poll: 5m, role: pmo, task: Triage this issue.}
  # merged: {github: pull_request, actions: [merged], poll: 5m, role: oa, task: Audit this change.}
  # With `http` below:
  # errors: {webhook: true, role: sa, task: Look into this error.}

# http: {port: 8787}
# slack: {users: [U024BE7LH], channel: C024BE91L, router: router, summarise: true}
