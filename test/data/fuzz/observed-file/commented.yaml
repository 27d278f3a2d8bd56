# mine
x: &x {ssl: no}
db: # here
  <<: *x
  host: |
    a

  ports:
  - 1
"z": 0644
