-- The start of every script that keeps lines. Such a script runs a batch of steps.
--
-- KEYS   the key of each step
-- ARGV   1: the start of the wake-up channels' names
--        2: packed as '<ddBB': the longest that a waiter stays in line without asking again, in ms;
--           the most tickets in one line; 1 on a Cluster; 1 to try out PUBLISH if a step has to wait.
--           Then as '<c1d' for each step: t (try), w (wait), r (renew), l (leave) or i (inspect),
--           and the lease in ms
--        then the token of each step
-- Reply  The steps' replies, then 1 if PUBLISH worked, -1 if it was refused, or 0 if it was not tried.
--        A lone number is the reply to a lone step that did not try PUBLISH.
--        The replies may stop short, and the other steps must then be sent again.
--        For each step: the fence if the token holds the key, or above 0 if it did until it left;
--        {fence, turns to wait, ms that a holder has left} if it waits; a list for inspecting;
--        else a code from below
-- Includes: client/clock.lua
-- Exports: NOT_HELD, NO_MEMORY, UNKNOWN_FORMAT, LINE_FULL, SEND_AGAIN, TOO_MANY, MAX_PRUNED, call, unpack_at, format
-- Exports: max_waiter_ttl, max_line, tries_publishing, first_step, is_cluster, publishing, publish

NOT_HELD, NO_MEMORY, UNKNOWN_FORMAT, LINE_FULL, SEND_AGAIN, TOO_MANY = 0, -1, -2, -3, -4, -5
MAX_PRUNED = 500

call, unpack_at, format = redis.call, struct.unpack, string.format
local cluster_flag
max_waiter_ttl, max_line, cluster_flag, tries_publishing, first_step = unpack_at('<ddBB', ARGV[2])
is_cluster, publishing = cluster_flag == 1, 0

-- Wakes a token with `token fence`. An ACL can refuse this, and so can a server that keeps a script
-- to the slot of its keys.
function publish(token, message)
  local reply = redis.pcall('PUBLISH', ARGV[1] .. string.match(token, '^[^.]*'), message)
  publishing = (type(reply) == 'table' or publishing < 0) and -1 or 1
end

