from sod_jax.cli import main

main(prog_name="sod")
