checks: [sh test.sh]
budget: {cooldown_padding: 1s}
agents: {scripted: {script: script.yaml}}
notify: {enabled: false}
