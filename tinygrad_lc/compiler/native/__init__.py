"""The native back end: runs of terms become kernels of machine code, through llvmlite.

kernels.py   cuts a program into kernels, and the NumPy calls that stay between them
loops.py     the loop language: buffers, views, expressions and four kinds of statement
lowering.py  builds statements, fusing what it can
rules.py     says what each NumPy call means in that language, with elementwise.py,
             indexing.py, windows.py and repeats.py
printer.py   a loop nest as LLVM text, through assembler.py
products.py  a sum of products, likewise
table.py     a kernel as a table of steps, with a place in memory for each buffer
runtime.py   the code that runs such a table when Python calls it, from runtime.ll.in
machine.py   LLVM, and the addresses of what CPython and NumPy offer
"""
