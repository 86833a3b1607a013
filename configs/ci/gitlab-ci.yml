# For runners that have halfcheck installed.
shard:
  parallel: 4
  script:
    - halfcheck gate.json --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --json "shard-$CI_NODE_INDEX.json"
  artifacts:
    when: always
    paths: [shard-*.json]

gate:
  needs: [shard]
  when: always
  script:
    - halfcheck merge shard-*.json --baseline baseline.json --html report.html --junit junit.xml
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: junit.xml
