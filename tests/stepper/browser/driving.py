def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def phase(page):
    return page.locator(".phase").inner_text()


def texts(locator):
    return [text.replace("−", "-") for text in locator.all_text_contents()]


def arithmetic(page):
    return texts(page.locator(".sum"))[-1]


def figure(page, caption):
    return page.locator("figure", has=page.locator("figcaption", has_text=caption))


def cells(page, caption):
    return texts(figure(page, caption).first.locator("td"))


def step_of(trace, op):
    """The address of an op's first backward step."""
    return f"backward-{next(step.index for step in trace if step.op == op) + 1}"


def every_frame(page, expression):
    """The value of a JavaScript expression in each frame, after pointing at some of its cells."""
    return page.evaluate(f"""() => Array.from({{length: LAST + 1}}, (_, frame) => {{
        go(frame);
        for (const cell of document.querySelectorAll(".pointable td:last-child")) cell.onclick();
        return {expression};
    }})""")
