from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment


def test_import_takes_a_mapping_and_prices(tmp_path, capsys):
    table, out = tmp_path / "März, week=1.csv", tmp_path / "my env"
    table.write_text("The Prompt,model,response,gold,prompt_tokens,completion_tokens\nQ,small,7,7,10,2\n")
    settings = ["columns={question:'The Prompt',agent:model}", "prices={small:{input:0.1,output:0.4}}"]
    assert main(["import", f"table={table}", f"out={out}", "grader=number", *settings]) == 0
    assert "Fully covered: 1 of 1 tasks" in capsys.readouterr().out
    assert load_environment(out).spec.models["small"].price.output == 0.4


def test_a_bad_row_is_one_line_of_error(tmp_path, capsys):
    table = tmp_path / "calls.csv"
    table.write_text("question,agent,response,gold,cost\nQ,a,7,7,free\n")
    assert main(["import", f"table={table}", f"out={tmp_path / 'env'}"]) == 1
    assert f'error: {table} row 2: cost is "free"' in capsys.readouterr().err
