"""Packets in, pictures and sound out. No demuxer is used."""
