-- The ways of counting, by their letters.
--
-- Each algorithm's file defines a function that returns its operations, so that a call builds only
-- the ones it uses. `c` is the counter of one key. Times are in milliseconds unless named, and a
-- `wait` or a `delay` may have a fraction.
--   read(key, value, rule)             the counter, or nil if the key holds something else
--   room(c, rule, lease)               the units that can be taken, to be spent within `lease`;
--                                      negative if more than the capacity is in use
--   wait(c, rule, units)               the time until there is room for `units`, which do not fit now
--   take(c, rule, units, delay)        takes units that are spent up to `delay` from now
--   give(c, rule, units, taken_at)     returns units, unless time has returned them already
--   overrun(c, rule, units, taken_at)  adds to the units of an earlier request, with or without room
--   last_turn(c, rule)                 the time until the latest turn that a waiter has booked
--   portion(c, units, entries)         only for a log: what `give` can return within that much work
--   write(c, rule)
-- Includes: rate_limit/lua/algorithms/token_bucket.lua, rate_limit/lua/algorithms/fixed_window.lua
-- Includes: rate_limit/lua/algorithms/sliding_counter.lua, rate_limit/lua/algorithms/sliding_log.lua
-- Exports: builders

builders = { t = token_bucket, f = fixed_window, k = fixed_window, c = sliding_counter, l = sliding_log }
