- id: bbstream-check
  name: bbstream check
  description: Find every error in .bbs specs.
  entry: bbstream check
  language: python
  files: \.bbs$
- id: bbstream-fmt
  name: bbstream fmt
  description: Rewrite .bbs specs in the standard layout.
  entry: bbstream fmt
  language: python
  files: \.bbs$
- id: bbstream-test
  name: bbstream test
  description: Run the tests in .bbs specs.
  entry: bbstream test
  language: python
  files: \.bbs$
