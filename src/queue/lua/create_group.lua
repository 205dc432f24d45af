-- KEYS and ARGV: those of the preludes
-- Reply: nil

ensure_group(stream)
