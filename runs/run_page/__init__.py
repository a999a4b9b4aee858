"""How a run reads on its page.

A `Scene` reads one window of a run, `arrange` nests it into items, and a `Painter` draws those as parts. A
fresh page is all the parts; a live frame is those that changed. So the two cannot differ.
"""
