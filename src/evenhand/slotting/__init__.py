"""Turns English texts and chats about a person into templates. This is the logic of `evenhand slots`."""
