-- KEYS: those of the preludes. ARGV: 2 a dead letter's ID
-- Reply: 1 if there was such a dead letter

return unshelve(dead, ARGV[2])
