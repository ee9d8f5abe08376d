"""`fl.jit`: run a Python function once on stand-ins, and record what it reads and does.

The function sees stand-ins for its arguments, its globals and all that it reaches from them, so
tracing changes nothing. They write a `Tape`, which becomes the Python function that each call runs:

    def step(s, dt):                      v0, v1 = arguments
        s.u = s.u + dt * gravity          v2 = v0.__dict__['u']           # reads and guards
                                          if not (v2.shape == (4,)): return MISS
                                          v3 = globals['gravity']
                                          v4 = v1 * v3
                                          v5, = plan([v2, v4])            # plans and effects
                                          v0.__dict__['u'] = v5
"""
