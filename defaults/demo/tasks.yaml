- name: default
  task: Greet the world when no name is given
- task: Add a farewell script
- task: Add a script that shouts the greeting
  after: default
