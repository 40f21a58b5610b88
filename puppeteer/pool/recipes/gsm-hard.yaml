# The Puppeteer paper's pool on GSM-Hard: arithmetic word problems with large numbers.

tasks: {path: $tasks, format: gsm-hard, grader: number}

$models
$pool
