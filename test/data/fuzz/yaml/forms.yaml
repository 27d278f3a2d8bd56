base: &base {mode: 0644, on: yes, when: 2001-01-01, n: ~, f: 1.5e3}
merged:
  <<: *base
  list: [1, "2", 0x1F, !!str 3, !!binary aGk=]
  text: |
    two
     lines
  folded: >-
    a b
---
- ? k
  : v
