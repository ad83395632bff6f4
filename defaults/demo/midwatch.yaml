checks: [sh test.sh]
agents: {scripted: {script: script.yaml}}
