"""Finding the answer in code that will not be run."""

import ast


def answer_expression(code: str) -> ast.expr | None:
    """What a closing `final_answer(...)` is given, if nothing before it could have changed that."""
    match ast.parse(code).body:
        case [*before, ast.Expr(ast.Call(ast.Name("final_answer"), [answer], []))]:
            pass
        case [*before, ast.Expr(ast.Call(ast.Name("final_answer"), [], [ast.keyword(value=answer)]))]:
            pass
        case _:
            return None
    for statement in reversed(before):
        if not isinstance(answer, ast.Name):
            break
        match statement:
            case ast.Assign([ast.Name(name)], value) if name == answer.id:
                answer = value
            case ast.Expr(ast.Call(ast.Name("print"))):
                continue
            case _:
                return None
    return answer
