# The Puppeteer paper's form: call t is charged its cost times log(1 + t/φ).
step_cost: log
