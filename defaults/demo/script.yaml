# What the demo's scripted agent does. The first rule whose `when` texts are all in the prompt wins.

- when: [step intake/validate]
  say: This is one small change.
  wait: 600ms
  report: {size: small, summary: One small change}

# The first item says it is done when it is not.
- when: ["wrk_001, step build/execute, attempt 1"]
  say: Adding the default name. All tests pass!
  write:
    greet.cases: "greet.sh||Hello, world!\n"
    greet.sh: "#!/bin/sh\necho \"Hello, ${1-world}!\"\n"
  wait: 1500ms
  report: {summary: Greet the world by default}
- when: ["wrk_001, step build/execute"]
  say: The check was right. An empty name needs the default too.
  write: {greet.sh: "#!/bin/sh\necho \"Hello, ${1:-world}!\"\n"}
  wait: 1200ms
  report: {summary: Treat an empty name as no name}

# The second passes the checks, and its review sends it back.
- when: ["wrk_002, step build/execute", Sent back]
  say: Adding the missing test.
  write: {farewell.cases: "farewell.sh|Moon|Goodbye, Moon!\n"}
  wait: 1s
  report: {summary: Test the farewell}
- when: ["wrk_002, step build/execute"]
  say: Writing farewell.sh.
  write: {farewell.sh: "#!/bin/sh\necho \"Goodbye, $1!\"\n"}
  wait: 1s
  report: {summary: Add a farewell script}
- when: ["wrk_002, step quality/code-review", farewell.cases]
  wait: 800ms
  report: {summary: The change is tested now}
- when: ["wrk_002, step quality/code-review"]
  wait: 800ms
  report:
    summary: It has no test
    findings: [{severity: blocking, text: farewell.sh has no test}]

# The third builds on the first one's branch, and has a bad night. Read these from the bottom up:
# its agent crashes, then hits a usage limit, then fills its context.
- when: ["wrk_003, step build/execute", Carrying on from an earlier session]
  say: A fresh session. The note says that only the test is left.
  write: {shout.cases: "shout.sh||HELLO, WORLD!\n"}
  wait: 1s
  report: {summary: Add a script that shouts the greeting}
- when: ["wrk_003, step build/execute", was put off]
  context: 165000
  run: sh shout.sh
  wait: 1s
  report: {status: continue, summary: shout.sh works, next: Add its test}
- when: ["wrk_003, step build/execute", was interrupted]
  limit: 2s
- when: ["wrk_003, step build/execute"]
  say: Reusing greet.sh, default and all.
  write: {shout.sh: "#!/bin/sh\nsh greet.sh \"$1\" | tr a-z A-Z\n"}
  wait: 1s
  crash: true

- wait: 600ms
