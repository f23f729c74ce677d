"""Loading, compiling, inspecting and verifying models. All of it needs the compiler."""
