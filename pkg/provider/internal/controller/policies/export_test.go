package policies

import "context"

// The tests that need package kcptest are outside this package, because kcptest imports it.

var ErrStale = errStale

// HoldersOf returns a Resource's holders, including those that have only a reservation.
func (c *Controller) HoldersOf(r Resource) map[string]Holder { return c.holders[r].list("") }

// Recount recounts at once.
func (c *Controller) Recount(ctx context.Context) { c.recount(ctx) }
