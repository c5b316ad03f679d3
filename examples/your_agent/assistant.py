"""A voice assistant's tools, and its reward. The names are those of the SNIPS 2017 data set."""

PROMPT = "Turn the command into one call, in the user's own words."
made = []  # a process plays one episode at a time, so this is that episode's


def _done(name, arguments):
    made.append({"name": name, "arguments": {k: v for k, v in arguments.items() if v}})
    return "Done."


def AddToPlaylist(
    playlist: str = "",
    playlist_owner: str = "",
    music_item: str = "",
    entity_name: str = "",
    artist: str = "",
):
    """Add music to a playlist."""
    return _done("AddToPlaylist", locals())


def BookRestaurant(
    restaurant_name: str = "",
    restaurant_type: str = "",
    cuisine: str = "",
    served_dish: str = "",
    facility: str = "",
    sort: str = "",
    party_size_number: str = "",
    party_size_description: str = "",
    timeRange: str = "",
    city: str = "",
    state: str = "",
    country: str = "",
    poi: str = "",
    spatial_relation: str = "",
):
    """Book a table."""
    return _done("BookRestaurant", locals())


def GetWeather(
    city: str = "",
    state: str = "",
    country: str = "",
    geographic_poi: str = "",
    current_location: str = "",
    spatial_relation: str = "",
    timeRange: str = "",
    condition_description: str = "",
    condition_temperature: str = "",
):
    """Get a forecast."""
    return _done("GetWeather", locals())


def PlayMusic(
    artist: str = "",
    track: str = "",
    album: str = "",
    playlist: str = "",
    genre: str = "",
    year: str = "",
    music_item: str = "",
    sort: str = "",
    service: str = "",
):
    """Play music."""
    return _done("PlayMusic", locals())


def RateBook(
    object_name: str = "",
    object_type: str = "",
    object_select: str = "",
    object_part_of_series_type: str = "",
    rating_value: str = "",
    best_rating: str = "",
    rating_unit: str = "",
):
    """Rate a book."""
    return _done("RateBook", locals())


def SearchCreativeWork(object_name: str = "", object_type: str = ""):
    """Find a work by its title."""
    return _done("SearchCreativeWork", locals())


def SearchScreeningEvent(
    movie_name: str = "",
    movie_type: str = "",
    object_type: str = "",
    location_name: str = "",
    object_location_type: str = "",
    spatial_relation: str = "",
    timeRange: str = "",
):
    """Find what is on at a cinema."""
    return _done("SearchScreeningEvent", locals())


TOOLS = [
    AddToPlaylist,
    BookRestaurant,
    GetWeather,
    PlayMusic,
    RateBook,
    SearchCreativeWork,
    SearchScreeningEvent,
]


def reward(task):
    """1 for the labelled call, and up to a half for the right tool with some right arguments."""
    [wanted] = task["calls"]
    if [call["name"] for call in made] != [wanted["name"]]:
        return 0
    given, right = (
        {(name, str(value).casefold()) for name, value in call["arguments"].items()}
        for call in (made[0], wanted)
    )
    return 1 if given == right else 0.1 + 0.4 * len(given & right) / len(given | right)
