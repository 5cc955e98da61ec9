"""All that compatpatch knows of torch and its vendors. A checkout does not run this file, so it holds no code."""
