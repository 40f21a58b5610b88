# The Puppeteer paper's pool on MMLU-Pro: questions with up to ten options.

tasks: {path: $tasks, format: mmlu-pro, grader: choice}

$models
$pool
