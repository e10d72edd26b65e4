"""Turns trtexec and Polygraphy command lines into recipes."""
